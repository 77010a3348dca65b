// The part of the address after "#", which names the open item.

export const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const linkTo = (parts) => `#${new URLSearchParams(parts)}`;

/** Changes the address without a new step for the Back button. */
export const replaceAddress = (parts) => history.replaceState(history.state, "", linkTo(parts));

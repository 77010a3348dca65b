"""The plugin's two dock widgets."""

from functools import partial
from typing import Any

import napari
from magicgui.widgets import CheckBox, ComboBox, Container, LineEdit, Select, SpinBox
from napari.layers import Image, Labels, Layer, Points
from qtpy.QtWidgets import QVBoxLayout, QWidget

from congeal import InputError
from congeal.napari.jobs import register_layers, stabilize_layer
from congeal.napari.layers import Raster, Spots, carried, guessed_axes
from congeal.napari.running import Job, Runner

_TRANSFORMS = ("translation", "rigid", "similarity", "affine", "homography", "nonrigid")


class _Form(QWidget):
    """The choices that both widgets have, around those of a subclass."""

    def __init__(self, viewer: napari.Viewer, action: str, transform: str, usual_axes: dict[int, str]) -> None:
        super().__init__()
        self._viewer, self._usual_axes = viewer, usual_axes
        self.moving = ComboBox(choices=self._layers(Image), label="Layer to move")
        self.axes = LineEdit(label="Axes", tooltip="T for time, Z, C for channels, then YX.")
        self.transform = ComboBox(choices=_TRANSFORMS, value=transform, label="Transform")
        self.transform.tooltip = "The simplest one that is true of your images is the most exact."
        self.channel = LineEdit(label="Channel", tooltip="Its number from 0, to estimate the motion on.")
        self.channel.native.setPlaceholderText("all")
        self.planar = CheckBox(text="Keep Z planes in place")
        self.others = Select(choices=self._layers(Image, Labels, Points), label="Carry along")
        self.others.tooltip = "Labels, points and other channels that lie on the layer to move."
        self.runner = Runner(action, self._job, self._add_layer)

    def _arrange(self, *first: Any) -> None:
        self._fields = Container(widgets=[*first, self.axes, self.transform, self.channel, self.planar, self.others])
        layout = QVBoxLayout(self)
        layout.addWidget(self._fields.native)
        layout.addWidget(self.runner, stretch=1)
        for event in self._viewer.layers.events.inserted, self._viewer.layers.events.removed:
            event.connect(self._list_layers)
        self.moving.changed.connect(self._guess_axes)
        self._list_layers()
        self._guess_axes()

    def _job(self) -> Job:
        raise NotImplementedError

    def _layers(self, *kinds: type[Layer]) -> Any:
        return lambda _: [(each.name, each) for each in self._viewer.layers if isinstance(each, kinds)]

    def _list_layers(self) -> None:
        self._fields.reset_choices()
        for layer in self._viewer.layers:
            layer.events.name.connect(self._list_layers)

    def _guess_axes(self) -> None:
        if self.moving.value is not None:
            self.axes.value = guessed_axes(self.moving.value, self._viewer.dims.axis_labels, self._usual_axes)

    def _chosen(self) -> tuple[Raster, list[Raster | Spots], dict[str, Any]]:
        """The layer to move, those to carry along, and the options for congeal."""
        if (layer := self.moving.value) is None:
            raise InputError("open an image first")
        axes, channel = self.axes.value.strip().upper(), self.channel.value.strip()
        options = {"transform": self.transform.value, "planar": self.planar.value}
        options["channel"] = int(channel) if channel.isdecimal() else channel or None
        moving = Raster.of(layer, axes)
        return moving, [carried(each, layer, axes) for each in self.others.value if each is not layer], options

    def _add_layer(self, data: Any, options: dict[str, Any], kind: str) -> None:
        self._viewer.add_layer(Layer.create(data, options, kind))


class RegisterWidget(_Form):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer, "Register", "similarity", {3: "ZYX", 4: "CZYX"})
        self.reference = ComboBox(choices=self._layers(Image), label="Reference")
        self._arrange(self.reference, self.moving)
        if len(self.moving.choices) > 1:
            self.moving.value = self.moving.choices[1]

    def _job(self) -> Job:
        moving, others, options = self._chosen()
        if self.reference.value is self.moving.value:
            raise InputError("choose two different layers")
        if self.reference.value in self.others.value:
            raise InputError("the reference stays in place, so it cannot be carried along")
        return partial(register_layers, Raster.of(self.reference.value, moving.axes), moving, others, options)


class StabilizeWidget(_Form):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer, "Hold still", "translation", {3: "TYX", 4: "TZYX", 5: "TZCYX"})
        self.reference_frame = LineEdit(label="Reference frame")
        self.reference_frame.native.setPlaceholderText("the first good one")
        self.smooth = SpinBox(max=10_000, label="Smooth", tooltip="Remove only motion that takes fewer frames.")
        self.smooth.native.setSpecialValueText("remove all motion")
        self._arrange(self.moving, self.reference_frame, self.smooth)

    def _job(self) -> Job:
        movie, others, options = self._chosen()
        if (frame := self.reference_frame.value.strip()) and not frame.isdecimal():
            raise InputError(f"the reference frame must be a number from 0, not {frame!r}")
        options |= {"smooth": self.smooth.value, "frame_rate": 1} if self.smooth.value else {}
        return partial(stabilize_layer, movie, others, options | {"reference_frame": int(frame) if frame else None})

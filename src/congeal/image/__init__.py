"""The one image model, `lazy.Image`, and the filters that work on its planes. Nothing here uses the disk."""

"""The napari plugin. `napari.yaml` lists what it adds to the viewer."""

name: congeal
display_name: congeal
categories: [Image Processing, Transformations]
contributions:
  commands:
    - id: congeal.register
      title: Register two layers
      python_name: congeal.napari.widgets:RegisterWidget
    - id: congeal.stabilize
      title: Hold a time-lapse still
      python_name: congeal.napari.widgets:StabilizeWidget
    - id: congeal.read
      title: Open an output folder
      python_name: congeal.napari.reader:reader_for
  widgets:
    - command: congeal.register
      display_name: Register two layers
    - command: congeal.stabilize
      display_name: Hold a time-lapse still
  readers:
    - command: congeal.read
      accepts_directories: true
      filename_patterns: ["run.json"]

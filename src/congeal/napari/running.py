"""The lower half of a widget: it runs a job in the background, and shows its progress and its outcome."""

import threading
from collections.abc import Callable
from typing import Any

from napari.qt.threading import create_worker
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QGridLayout, QLabel, QProgressBar, QPushButton, QWidget

from congeal import CongealError
from congeal.napari.jobs import Done, Progress

Job = Callable[[Progress], Done]

# congeal's remedies name the command's options.
_FIELDS = {"add --z-drift": 'tick "Also move along Z"', "--z-drift": '"Also move along Z"'}
_FIELDS |= {"--transform": "transform", "--channel": "channel", "or --mask": "or, with the command, --mask"}


class _CancelledError(Exception):
    pass


class Runner(QWidget):
    _progressed = Signal(str, int, int)

    def __init__(self, action: str, prepare: Callable[[], Job], add_layer: Callable[..., Any]) -> None:
        super().__init__()
        self._prepare, self._add_layer, self._cancelled = prepare, add_layer, threading.Event()
        self.start, self.cancel, self.bar, self.message = (
            QPushButton(action),
            QPushButton("Cancel"),
            QProgressBar(),
            QLabel(),
        )
        self.message.setTextFormat(Qt.TextFormat.PlainText)  # It holds the names of layers.
        self.message.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.message.setWordWrap(True)
        grid = QGridLayout(self)
        grid.addWidget(self.start, 0, 0)
        grid.addWidget(self.cancel, 0, 1)
        grid.addWidget(self.bar, 1, 0, 1, 2)
        grid.addWidget(self.message, 2, 0, 1, 2, Qt.AlignmentFlag.AlignTop)
        self.start.clicked.connect(self._begin)
        self.cancel.clicked.connect(self._cancel)
        self._progressed.connect(self._show_progress)
        self._set_running(False)

    def _begin(self) -> None:
        try:
            job = self._prepare()
        except CongealError as error:
            self.message.setText(_sentence(error))
            return
        self._cancelled.clear()
        self._set_running(True)
        worker = create_worker(self._work, job)
        worker.returned.connect(self._finish)
        worker.finished.connect(self._set_running)
        worker.start()

    def _work(self, job: Job) -> Done:
        def progress(task: str, done: int, total: int) -> None:
            if self._cancelled.is_set():
                raise _CancelledError
            self._progressed.emit(task, done, total)

        try:
            return job(progress)
        except (CongealError, _CancelledError) as error:
            return Done([], _sentence(error))

    def _cancel(self) -> None:
        self._cancelled.set()
        self.message.setText("Stopping after this step.")

    def _show_progress(self, task: str, done: int, total: int) -> None:
        self.bar.setRange(0, total)
        self.bar.setValue(done)
        if not self._cancelled.is_set():
            self.message.setText(task)

    def _finish(self, done: Done) -> None:
        done = Done([], "Cancelled. Nothing was added.") if self._cancelled.is_set() else done
        for layer in done.layers:
            self._add_layer(*layer)
        message = done.message
        for flag, field in _FIELDS.items():
            message = message.replace(flag, field)
        self.message.setText(message)

    def _set_running(self, running: bool = False) -> None:
        self.start.setEnabled(not running)
        self.cancel.setEnabled(running)
        self.bar.setVisible(running)


def _sentence(error: Exception) -> str:
    return f"Not done: {error}."

"""A finished run, as the Python calls return it."""

import html
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

from rollsift.errors import UserError
from rollsift.output.summary import summarise
from rollsift.redaction import printable, redact
from rollsift.settings.flags import check
from rollsift.storage.manifest_file import Manifest, read_manifest
from rollsift.storage.paths import StoragePath

if TYPE_CHECKING:
    import pyarrow.dataset as ds

    from rollsift.viewer.run import Run


class Result:
    """A run's output folder. `run`, `prompts` and `load` make one.

    It prints as the summary, and shows as the report in a notebook. It can stand for its path: as
    the source of another run, or of a `RolloutDataset`.

    Attributes:
        path: the folder, as a `Path`, or as text if it is a URL.
        manifest: the run's settings, accounts and figures, as in manifest.json.

    Example:
        result = rollsift.load("out/run")
        result.data.to_table(columns=["response", "advantage"]).to_pandas()
    """

    def __init__(self, path: str, manifest: Manifest) -> None:
        self.path: Path | str = path if "://" in path else Path(path).expanduser().absolute()
        self.manifest = manifest
        self._as_written = json.dumps(manifest)

    @property
    def data(self) -> "ds.Dataset":
        """The rows that were kept."""
        return self._open("shards")

    @property
    def rejects(self) -> "ds.Dataset":
        """A row for every row that was read and not kept, with its reason."""
        return self._open("reject_files")

    @property
    def groups(self) -> "ds.Dataset":
        """A row for every group, kept or not. A run of prompts alone has none."""
        return self._open("group_files")

    @property
    def scores(self) -> "ds.Dataset":
        """A row for every scored rollout, kept or not, without its text. 0.2.0 wrote none."""
        return self._open("score_files")

    def show(self, query: str) -> None:
        """Prints the groups that match an id or some words of a prompt, as `rollsift show` does."""
        from rollsift.viewer.terminal import show

        print(show(self._inside(), str(query)))

    def view(self, port: int = 0) -> str:
        """Serves the viewer until this process ends, and returns its address.

        Args:
            port: on loopback. By default it is any free one.
        """
        from rollsift.viewer.server import Viewer, listen

        run = self._inside()
        return Viewer.of_run(run, listen(port), redact(run.folder.name)).address

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __repr__(self) -> str:
        if not self.manifest:
            return "The job was built, and not run."
        warnings = (f"Warning: {printable(redact(text))}" for text in self.manifest["warnings"])
        return "\n".join([summarise(self.manifest, redact(str(self.path))), *warnings])

    def _repr_html_(self) -> str | None:
        """Returns the report in a frame, which keeps its style apart from the notebook's."""
        try:
            report = (
                self.manifest.get("report") and (self._folder() / self.manifest["report"]).read()
            )
        except (UserError, OSError):
            return None  # the notebook then shows the summary
        if not report:
            return None
        # Without a base of its own, a link within the page would load the notebook in the frame.
        page = report.decode().replace("<head>", '<head><base href="about:srcdoc">', 1)
        style = "width:100%;height:42em;border:0;resize:vertical"
        frame = f'title="rollsift report" sandbox style="{style}" srcdoc="{html.escape(page)}"'
        return f"<iframe {frame}></iframe>"

    def _folder(self) -> StoragePath:
        folder = StoragePath.of(self)
        check(self.manifest, "the job was built and not run, so it has no rows")
        check(
            json.dumps(read_manifest(folder)) == self._as_written,
            f"{folder} no longer holds this run. rollsift.load opens what is there now",
        )
        return folder

    def _inside(self) -> "Run":
        from rollsift.viewer.run import Run

        return Run(self._folder(), self.manifest, self)

    def _open(self, part: str) -> "ds.Dataset":
        from rollsift.output.datasets import open_shards

        folder = self._folder()
        files = [folder / file["path"] for file in self.manifest.get(part, ())]
        return open_shards(files, outlive_files=True)

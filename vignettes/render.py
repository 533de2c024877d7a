"""`make vignettes`: runs each vignette as a notebook, and writes its page to docs/vignettes."""

import shutil
import sys
from pathlib import Path

import jupytext
from nbconvert import MarkdownExporter
from nbconvert.preprocessors import ExecutePreprocessor

HERE = Path(__file__).parent
PAGES = HERE.parent / "docs" / "vignettes"
# Text rather than HTML, so that a page reads the same in a repository as in the manual.
PRIORITY = {"display_data_priority": ["image/png", "text/plain"]}


def render(source):
    notebook = jupytext.read(source)
    ExecutePreprocessor(timeout=900, kernel_name="python3").preprocess(notebook)
    for cell in notebook.cells:
        if cell.cell_type == "code":  # progress bars are no part of a page
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    exporter = MarkdownExporter(config={"NbConvertBase": PRIORITY})
    page, files = exporter.from_notebook_node(notebook, {"output_files_dir": source.stem})
    shutil.rmtree(PAGES / source.stem, ignore_errors=True)
    (PAGES / source.stem).mkdir(parents=True)
    for name, content in files["outputs"].items():
        (PAGES / name).write_bytes(content)
    (PAGES / f"{source.stem}.md").write_text(page.strip() + "\n", encoding="utf-8")
    print(f"rendered {source.name}")


for path in sorted(HERE.glob(f"[{''.join(sys.argv[1:]) or '0-9'}]_*.py")):
    render(path)

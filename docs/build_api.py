"""Generate the API reference from the docstrings, in build/api/: make docs."""

from pathlib import Path

import pdoc

PACKAGES = ("isp", "learned")


def list_project_members(class_doc):
    """Return a class's members with those inherited from our base classes, which pdoc omits."""
    members = class_doc.members.values()
    return [member for member in members if member.taken_from[0].split(".")[0] in PACKAGES]


if __name__ == "__main__":
    pdoc.doc.Class.own_members = property(list_project_members)
    pdoc.doc.Class.inherited_members = {}
    pdoc.render.configure(docformat="google", include_undocumented=False)
    pdoc.pdoc(*PACKAGES, "isp.predictor", output_directory=Path("build", "api"))
    print("Open build/api/index.html")

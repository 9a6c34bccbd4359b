"""Tasks that pairtune does not have, each written as a newcomer would add it.

They are the very examples of docs/architecture.md.
"""

from manual import examples

_defined = {"__name__": __name__}
for _example in examples("docs/architecture.md"):
    exec(_example, _defined)
Absolute, Topics = _defined["Absolute"], _defined["Topics"]

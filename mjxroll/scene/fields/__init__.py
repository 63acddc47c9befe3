"""The code behind each field of `Scene`. Each file is named after the field that it applies.

`attributes.py` applies `bodies`, `geoms`, `meshes` and `joints`, and `start.py` applies `keyframe`,
`pose` and `ctrl`. `shapes.py` adds sites and geoms, and `cameras.py` lights too; both use
`placement.py`. `pairs.py` applies `add_collisions` and `exclude`. `compiler` acts while a model
loads, so its code is in `loading/compiler_settings.py`.

To add a field, declare it in `Scene`, write a function here that edits the `MjSpec`, and call it
from `Scene._build`. Task files then accept the new key.
"""

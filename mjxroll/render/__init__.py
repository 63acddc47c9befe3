"""Pictures and videos of stored or live poses. Importing this needs no OpenGL."""

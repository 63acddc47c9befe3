"""Pictures from stored or live poses. Importing this needs no OpenGL, and nor does drawing."""

from mjxroll.render.calibration import Calibration
from mjxroll.render.cameras import Camera
from mjxroll.render.film import Film
from mjxroll.render.notebook import show_video
from mjxroll.render.renderer import Renderer
from mjxroll.render.video import save_video

__all__ = ["Calibration", "Camera", "Film", "Renderer", "save_video", "show_video"]

"""The replay buffer."""

# Pickles name the class by this path.
from mjxroll.data.buffer.buffer import Buffer as Buffer

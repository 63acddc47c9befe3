"""For seeded property tests of the readers of users' files."""

import warnings

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

import mjxroll as mr

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 99\n" % (b"a" * 64)

seeded = settings(
    max_examples=30,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


@st.composite
def damaged(draw, content):
    """`content` with one byte replaced, or with a span or its end cut out."""
    random = draw(st.randoms(use_true_random=True))
    at = random.randrange(len(content))
    tails = random.randbytes(1) + content[at + 1 :], content[at + random.randint(1, 40) :], b""
    return content[:at] + draw(st.sampled_from(tails))


def refused_or(read, path):
    """What `read(path)` gives, or None once its error is seen to name the file."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return read(path)
    except mr.InputError as error:
        assert path.name in str(error) and len(str(error)) < 1000
        return None

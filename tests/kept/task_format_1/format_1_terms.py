import mjxroll as mr


@mr.term
def doubled(s, value: float, times: int = 1):
    return value * 2**times

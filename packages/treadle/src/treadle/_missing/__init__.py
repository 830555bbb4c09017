"""Last on `treadle.__path__`, so each module here is found only if its part is not installed."""

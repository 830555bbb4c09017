"""An example back end for Treadle."""

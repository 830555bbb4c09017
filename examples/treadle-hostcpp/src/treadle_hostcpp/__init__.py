"""An example back end for Treadle, written from stable names alone."""

from treadle._lazy import refuse

refuse("numba", is_main=__name__ == "__main__")

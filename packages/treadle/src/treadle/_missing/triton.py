from treadle._lazy import refuse

refuse("triton", is_main=__name__ == "__main__")

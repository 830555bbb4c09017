from treadle._lazy import refuse

refuse("torch", is_main=__name__ == "__main__")

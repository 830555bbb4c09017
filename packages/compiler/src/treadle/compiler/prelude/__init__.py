"""The values that are themselves written in the kernel language.

Every function here is compiled as a helper is, but errors name the caller's line. A `raise` refuses
the kernel as it is compiled, so only constants may lead to one. Literals follow the caller's number
rules, unless the module sets `WEAK_LITERALS`.
"""

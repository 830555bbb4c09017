"""How array data is laid out, here and in other libraries. Nothing in here knows a device."""

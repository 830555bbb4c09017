"""`Array`, and all that makes, fills, copies and shares one."""

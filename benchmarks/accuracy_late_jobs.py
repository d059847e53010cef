SLEEPING = {}
CPU = {}

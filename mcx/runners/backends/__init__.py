"""Episode sampling: on the native engine, through step(), or on workers."""

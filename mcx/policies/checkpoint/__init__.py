"""The file format of `Policy.save` and `Policy.load`."""

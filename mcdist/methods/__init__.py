"""The learning methods, as pure steps on small frozen states."""

"""The parts of benches/hardware.py.

Only `kernels`, `models` and `peer` need packages beyond Python's own, and they run as processes of their own.
"""

"""The benchmark. It runs the daemon as a process on real servers, and times it with a watch.

A "subject" is what is measured: the daemon, Cilium's operator, or the "floor". The floor is the
benchmark writing the same slices directly, which shows what the servers alone cost.
"""

"""Multi-Cluster Services: turns the mesh's exports into ServiceImports and derived Services."""

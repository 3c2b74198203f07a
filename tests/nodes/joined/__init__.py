"""Tests on one lab of three joined clusters. As a package, it ends the lab after its tests."""

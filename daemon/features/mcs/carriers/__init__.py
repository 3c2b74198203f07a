"""Carries this cluster's exported endpoints to clustermesh-apiserver."""

"""Clients for the lab's servers. They share no code with the clients under test."""

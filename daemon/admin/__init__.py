"""The changes that commands make in clusters, and the checks that guard them. Nothing prints."""

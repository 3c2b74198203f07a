"""This cluster's Services, annotations, endpoints and exports."""

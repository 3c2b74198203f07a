"""The features. Each gives the process one Feature record, and none imports another."""

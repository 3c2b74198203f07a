"""The gRPC debug API. The commands import its messages, so this file imports nothing."""

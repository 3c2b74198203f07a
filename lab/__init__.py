"""Starts etcd, apiservers and CoreDNS on one machine, to try, test and measure the daemon."""

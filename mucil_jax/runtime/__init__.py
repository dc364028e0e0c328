"""Devices, hosts, signals, progress, downloads and atomic writes."""

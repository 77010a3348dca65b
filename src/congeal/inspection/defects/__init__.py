"""Anomaly detection: judging each part against a model of good ones."""

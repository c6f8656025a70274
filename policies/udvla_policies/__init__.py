"""UD-VLA and its decoding baselines, clients for policy servers, and reference policies."""

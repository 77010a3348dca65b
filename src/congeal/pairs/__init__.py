"""Laying one picture on another: propose, refine, verify. See docs/register.md."""

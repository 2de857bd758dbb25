"""The choice among each kernel's candidates."""

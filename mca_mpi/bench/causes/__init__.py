"""Data whose causes are known, fitted with nothing set, beside other programs."""

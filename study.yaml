# Written by cookietheft.
format: 4

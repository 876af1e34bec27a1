"""`heeded fix --enforce`: turn one line of an add-on into a hook. The hook itself is in `heeded.enforcement`.

`session` goes from the line to the installed hook, with the rules that `freezing` picks. `examples` invents a call that
breaks a rule and one that keeps it, and `proof` has the real agents try both.
"""

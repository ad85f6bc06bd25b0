"""For testing agents with no model and no shell: strategies, laws for policies, a simulator and a pytest plugin.

pytest loads the plugin in every run, so this file imports nothing. Import from the modules:
`runtime.testing.runs`, `.laws`, `.strategies`, `.simulator`, `.reference` and `.promises`.
"""

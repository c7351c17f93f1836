"""The three stages of deployment, and the modules that they share.

`package_build` prepares a staged install, `refresh` permutes installed files, and `launch` permutes one process.
"""

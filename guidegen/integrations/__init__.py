"""guidegen inside other people's loops: their samplers, and Ray's workers."""

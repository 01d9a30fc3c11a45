# 18e2ada86eb3127e
{}

import os,types
T=types.SimpleNamespace(init=2.,H=16,B=192,wa=0,wc=0,da=0,it=0,log=0,lra=1e-2,lrc=1e-2,s0=.2,s1=.003,beta=.1,clip=30.,cont=.1,F=1.,sm=0.,hold=.01,edge=0.,lam=1.,sub=4,hard=0.,noise=.02)
for kv in os.environ.get("TT","").split():
    k,v=kv.split("="); setattr(T,k,type(getattr(T,k))(v))

"""A model as a PyTorch module. (Prototype for one pose.)"""
from __future__ import annotations
import copy
import torch
from torch import Tensor, nn
from congeal.collection.encoder import estimate
from congeal.collection.thumbnails import Thumbnails
from congeal.nn.sampling import pixels_from_units, sample_on_ground
class AlignerModule(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.encoder = copy.deepcopy(model.encoder)
        c=model.canvas
        self.b = torch.tensor((c.from_base.inverse() @ pixels_from_units(c.size)).matrix).float()
    def forward(self, x):
        g=(x*x.new_tensor([.299,.587,.114])[:,None,None]).sum(1,keepdim=True) if x.shape[1]==3 else x
        g=torch.nn.functional.interpolate(g,self.encoder.shape,mode="bilinear",antialias=True)
        g=g/g.std((1,2,3),keepdim=True)/4
        return sample_on_ground(x, estimate(self.encoder, Thumbnails(g))@self.b)

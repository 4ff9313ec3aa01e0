"""Tests of the templates, the Terraform module, the rights that they grant, releases and upgrades."""

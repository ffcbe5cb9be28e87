# writer:   the pipeline. It adds objects and reads them back, and cannot delete.
# verifier: `sealpipe archive verify`, `find`, and the reading half of `check`. It only reads.
# checker:  the writing half of `check`. It may delete its canaries, so that only the lock stops it.

locals {
  kms_actions = {
    writer   = ["kms:GenerateDataKey", "kms:Decrypt"]
    verifier = ["kms:Decrypt"]
    checker  = ["kms:GenerateDataKey", "kms:Decrypt"]
  }
}

resource "aws_iam_role" "identity" {
  for_each = local.kms_actions
  name     = "${substr(var.bucket, 0, 54)}-${each.key}"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { AWS = var.principals[each.key] } }]
  })
}

resource "aws_iam_role_policy" "bucket" {
  for_each = local.kms_actions
  name     = "bucket"
  role     = aws_iam_role.identity[each.key].id
  policy   = templatefile("${path.module}/policies/${each.key}.json", { bucket_arn = aws_s3_bucket.evidence.arn })
}

resource "aws_iam_role_policy" "key" {
  for_each = local.kms_actions
  name     = "key"
  role     = aws_iam_role.identity[each.key].id
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = each.value, Resource = aws_kms_key.evidence.arn }]
  })
}

output "role_arns" {
  value = { for name, role in aws_iam_role.identity : name => role.arn }
}

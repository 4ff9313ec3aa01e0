# The functions, their log group and their schedules.

locals {
  functions_dir = coalesce(var.functions_dir, "${path.module}/../../functions")
  zips          = { for name in keys(local.functions) : name => "${local.functions_dir}/${name}.zip" }

  has_vpc = nonsensitive(sensitive(length(var.subnet_ids) > 0))

  variables = {
    CLUSTERS = local.cluster_name
    CONFIG   = local.has_any_config ? "ssm:${local.config_parameter}" : ""
    # Every function gets it, so that all judge a config alike.
    TOKEN_ROLE_ARN = join("", local.reader_role_arns)
    # The eks-steward command finds the functions by this and their FUNCTION.
    STACK              = local.stack
    RUST_LOG           = var.log_level
    NOTIFICATIONS      = local.has.notifications ? local.notified_path : ""
    CLUSTER_METRICS    = tostring(local.has_cluster_alarms)
    ALARM_TOPIC        = tostring(var.alarm_topic_arn != null)
    NOTIFICATION_TOPIC = tostring(local.has.notification_topic)
  }
}

resource "aws_cloudwatch_log_group" "this" {
  name              = "${var.name}-Logs"
  retention_in_days = var.log_retention_days
  tags              = var.tags
}

resource "aws_lambda_function" "this" {
  for_each = local.functions

  function_name    = "${var.name}-${each.value.id}"
  description      = each.value.description
  role             = local.role_arns[each.key]
  filename         = local.zips[each.key]
  source_code_hash = filebase64sha256(local.zips[each.key])
  handler          = "bootstrap"
  runtime          = "provided.al2023"
  architectures    = [var.architecture]
  # For the CPU that comes with it: even a thousand clusters need under 200 MB.
  memory_size = 512
  timeout     = each.value.timeout
  tags        = var.tags

  environment {
    variables = merge(
      local.variables,
      { FUNCTION = each.key },
      each.key == "token-refresher" ? {} : { DRY_RUN = tostring(var.dry_run) },
      each.key == "node-remover" ? { QUEUE_ARN = lookup(local.queue_arns, "node-remover", "") } : {},
    )
  }

  logging_config {
    log_format = "Text"
    log_group  = aws_cloudwatch_log_group.this.name
  }

  dynamic "vpc_config" {
    for_each = local.has_vpc ? [true] : []

    content {
      subnet_ids         = var.subnet_ids
      security_group_ids = var.security_group_ids
    }
  }

  # Lambda tests the role's rights when it attaches a function to a VPC or a queue.
  depends_on = [aws_iam_role_policy.function, aws_iam_role_policy_attachment.common, aws_ssm_parameter.notified]

  lifecycle {
    # An operator stops a function by setting this to 0, and an apply must not start it again.
    ignore_changes = [reserved_concurrent_executions]

    precondition {
      condition     = fileexists(local.zips[each.key])
      error_message = "${local.zips[each.key]} is missing. Use the module from a release folder, which `cargo lab release` makes, or set functions_dir to the folder of its zips."
    }
  }
}

resource "aws_lambda_function_event_invoke_config" "this" {
  for_each = local.functions

  function_name                = aws_lambda_function.this[each.key].function_name
  maximum_retry_attempts       = 0
  maximum_event_age_in_seconds = each.value.max_event_age
}

resource "aws_cloudwatch_event_rule" "schedule" {
  for_each = local.functions

  name                = "${var.name}-${each.value.id}${title(each.value.action)}"
  schedule_expression = each.value.schedule
  tags                = var.tags
}

resource "aws_lambda_permission" "schedule" {
  for_each = local.functions

  function_name = aws_lambda_function.this[each.key].function_name
  action        = "lambda:InvokeFunction"
  principal     = "events.amazonaws.com"
  source_arn    = "${local.arn.events}:rule/${aws_cloudwatch_event_rule.schedule[each.key].name}"
}

resource "aws_cloudwatch_event_target" "schedule" {
  for_each = local.functions

  rule      = aws_cloudwatch_event_rule.schedule[each.key].name
  target_id = "${each.value.id}${title(each.value.action)}LambdaTarget"
  arn       = "${local.arn.lambda}:function:${aws_lambda_permission.schedule[each.key].function_name}"
  input     = jsonencode({ action = each.value.action })
}
